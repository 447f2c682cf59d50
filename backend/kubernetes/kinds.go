package kubernetes

// kinds lists every kind, the default one first.
var kinds = []kind{
	batchJob{},
	pytorchJob{},
	tfJob{},
	mpiJob{},
	trainJob{},
	volcanoJob{},
	etJob{},
	sparkApplication{},
	hyperPodJob{},
}
