castiron_layer(fusion FOLDERS spans USES castiron_ir)
