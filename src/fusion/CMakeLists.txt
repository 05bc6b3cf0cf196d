castiron_layer(fusion USES castiron_ir)
