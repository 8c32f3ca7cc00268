kernelgate_test(suites_math_test SOURCES math_test.cpp)
