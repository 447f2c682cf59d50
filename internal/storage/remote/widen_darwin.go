package remote

// Widen does nothing, since macOS sizes its pipes itself.
func Widen(...any) {}
