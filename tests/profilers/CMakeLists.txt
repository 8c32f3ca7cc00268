kernelgate_test(records_test SOURCES attribution_test.cpp trace_export_test.cpp LIBRARIES ZLIB::ZLIB)
if(KERNELGATE_HAS_CUDA)
  kernelgate_test(cupti_test SOURCES activity_decoder_test.cpp gpu_test.cpp LIBRARIES kernelgate_core kernelgate::cupti)
endif()
