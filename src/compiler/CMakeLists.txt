castiron_layer(compiler TOGETHER api assembly legalize quantization state tuning
               USES castiron_frontends castiron_precision castiron_targets)
castiron_tests(compiler USES castiron_compiler castiron_test_allocations castiron_test_graphs)
