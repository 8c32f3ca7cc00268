kernelgate_test(analysis_test SOURCES advice_test.cpp statistics_test.cpp)
