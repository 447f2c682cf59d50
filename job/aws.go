package job

// AWS holds the settings that only AWS targets read.
type AWS struct{}
