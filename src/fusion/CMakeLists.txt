castiron_layer(fusion USES castiron_ir)
castiron_tests(fusion USES castiron_fusion castiron_test_data)
