// Package jobdir defines the tree in which agents keep jobs, and reads it. The
// tree is the same on a local disk, a shared file system, a volume and a bucket:
//
//	bundles/DIGEST.tar.zst         code and inputs, shared between jobs
//	cache/                         Python environments, downloads and spare copies of code, shared between jobs; see EnvsDir and CopiesDir
//	jobs/ID/                       a job, a sweep or a trial
//	  plan.json
//	  stop.json                    why the next SIGTERM is sent
//	  pulled.PART                  the user has this job.Part
//	  pulled                       the user has all of them
//	  leader                       rank 0's HOST:PORT, while it runs, where the backend fixes none
//	  checkpoints/                 STINT_CHECKPOINT_DIR
//	  checkpoint-copies/           in a bucket, in place of checkpoints/
//	    REPLICA.json, REPLICA/     see CheckpointCopy
//	  checkpoint-lists/            the same lists alone, where the backend copies checkpoints/ itself
//	  checkpoint-offers/N/         there, the changes that the replicas hand each other before attempt N
//	  work/
//	    REPLICA/                   the replica's workspace, which holds its working directory; at the end, only the results
//	    REPLICA.json               see Workspace
//	    REPLICA.N/, REPLICA.N.json the same, where attempt N began another
//	  progress/REPLICA.json        how far a job that runs until it is done has come
//	  resumed                      the checkpoints to resume from were copied in full
//	  ended/TRIAL.json             how each trial of a sweep ended, for the last to find
//	  announced                    a trial has claimed the sweep's notification
//	  attempts/N/REPLICA/
//	    record.json                see Record
//	    log                        the output, byte for byte
//	    log.times                  when each stretch of it was written
//	    telemetry.json             a job.Telemetry
//	    environment.json           see Environment
//	    work.json                  what the job had written in the workspace when this attempt ended
//	    left-TIME/                 the record of an elastic worker that left, if it came back
//
// Each JSON file has a version. The others have that of the plan and record beside them.
// A driver may keep files of its own in a job's folder.
package jobdir

import (
	"path"
	"strconv"
)

// Version is the version of the tree and of the JSON files in it.
const Version = 2

// StopVersion is the version of a [Stop]. It is separate because running agents of an earlier release must be able to read it.
const StopVersion = 1

// The folders at the root.
const (
	BundlesDir = "bundles"
	JobsDir    = "jobs"
	CacheDir   = "cache"
)

// Names inside [Job].
const (
	PlanFile            = "plan.json"
	StopFile            = "stop.json"
	PulledFile          = "pulled"
	HoldersDir          = "holders"
	LeaderFile          = "leader"
	CheckpointListsDir  = "checkpoint-lists"
	CheckpointOffersDir = "checkpoint-offers"
	CheckpointCopiesDir = "checkpoint-copies"
	WorkDir             = "work"
	ProgressDir         = "progress"
	ResumedFile         = "resumed"
	EndedDir            = "ended"
	AnnouncedFile       = "announced"
	CheckpointsDir      = "checkpoints"
	AttemptsDir         = "attempts"
)

// Names inside [Replica].
const (
	RecordFile      = "record.json"
	LogFile         = "log"
	LogTimesFile    = "log.times"
	TelemetryFile   = "telemetry.json"
	EnvironmentFile = "environment.json"
	LeftPrefix      = "left-"
	WorkFile        = "work.json"
)

// Folders among a job's results as they are pulled.
const (
	// OtherReplicas holds the results of ranks above 0.
	OtherReplicas = ".replicas"
	// EarlierAttempts holds those of attempts that had a folder of their own.
	EarlierAttempts = ".attempts"
	// Parent holds what the job wrote to "..".
	Parent = ".parent"
)

// Bundle returns the name of a packed snapshot or input.
func Bundle(digest string) string { return path.Join(BundlesDir, digest+".tar.zst") }

// Job returns the folder of a job or trial.
func Job(id string) string { return path.Join(JobsDir, id) }

// Checkpoints returns a job's checkpoint folder.
func Checkpoints(id string) string { return path.Join(Job(id), CheckpointsDir) }

// Attempt returns the folder of one attempt.
func Attempt(id string, attempt int) string {
	return path.Join(Job(id), AttemptsDir, strconv.Itoa(attempt))
}

// Replica returns the folder of one replica in one attempt.
func Replica(id string, attempt int, replica string) string {
	return path.Join(Attempt(id, attempt), replica)
}
