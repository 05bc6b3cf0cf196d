castiron_layer(fusion TOGETHER spans USES castiron_ir)
