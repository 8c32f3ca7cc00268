kernelgate_test(rule_test SOURCES decisions_test.cpp element_rule_test.cpp failure_pattern_test.cpp
                rounding_causes_test.cpp scales_test.cpp statistical_decisions_test.cpp trial_planning_test.cpp)
set_target_properties(rule_test PROPERTIES UNITY_BUILD ON)
