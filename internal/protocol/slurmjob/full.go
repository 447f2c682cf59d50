package slurmjob

// ExitStorageFull is the batch step's exit code when it cannot write to the storage for want of space or quota.
// The code is then all that it can leave. It is the number of EDQUOT on Linux.
const ExitStorageFull = 122

// StorageFull is the message of a job whose batch step ended that way.
const StorageFull = "the target's storage was full or over its quota, so the job could leave no record"
