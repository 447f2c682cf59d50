// Package job holds the plain data that every part of stint shares: the [Spec]
// that describes a job, the [Status] that reports on one, and the kinds of error.
//
// The JSON names of these types are also the keys of a job file and of the
// CLI's -o json output.
package job
