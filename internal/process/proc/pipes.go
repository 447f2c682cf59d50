package proc

// Pipe identifies a pipe, named or not.
type Pipe struct{ device, inode uint64 }

// NoPipe stands for a stream that is something else, or that cannot be looked at.
var NoPipe Pipe

// Pipes holds the pipes that are a process's standard streams.
type Pipes struct{ In, Out, Err Pipe }

// PrintsTo reports whether the pipe takes either output stream.
func (p Pipes) PrintsTo(pipe Pipe) bool { return p.Out == pipe || p.Err == pipe }
