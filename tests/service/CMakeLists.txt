if(KERNELGATE_SERVICE)
  kernelgate_test(service_data_test SOURCES check_data_test.cpp LIBRARIES kernelgate_service_data)
endif()
