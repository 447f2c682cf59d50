package stint

import (
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/stintml/stint/driver"
	"github.com/stintml/stint/internal/base/envvars"
	"github.com/stintml/stint/internal/protocol/plan"
	"github.com/stintml/stint/internal/specfile/envfile"
	"github.com/stintml/stint/internal/specfile/strictyaml"
	"github.com/stintml/stint/job"
)

// mergeEnvFiles moves the content of the env files into Env, which wins over them.
func mergeEnvFiles(spec *job.Spec) error {
	if len(spec.EnvFiles) == 0 {
		return nil
	}
	env := map[string]string{}
	for _, file := range spec.EnvFiles {
		values, err := envfile.Load(file)
		if err != nil {
			return err
		}
		maps.Copy(env, values)
	}
	maps.Copy(env, spec.Env)
	spec.Env = env
	spec.EnvFiles = nil
	return nil
}

// addPrivate gathers what only the job's agents may read, and leaves none of it in the spec.
func (s *shared) addPrivate(req *driver.Request, environ []string, capabilities driver.Capabilities) error {
	if environ == nil {
		environ = os.Environ()
	}
	if capabilities.Has(driver.SameMachine) || asUnderSbatch(&req.Spec, capabilities) {
		req.Environ = environ
	}
	source := secretSource{environ: environ, known: req.RetryOf != ""}
	secrets, err := readSecrets(&req.Spec, source)
	if err != nil {
		return err
	}
	s.warnOfCredentials(req.Spec.Env)
	if err := s.addWebhook(&req.Spec, source, secrets); err != nil {
		return err
	}
	if hasPeers(&req.Spec) {
		secrets[plan.KeySecret] = rand.Text() + rand.Text()
	}
	if len(secrets) > 0 {
		req.Secrets = secrets
	}
	return nil
}

// warnOfCredentials points out a variable that is named like a credential, since Env is stored and shown with the job.
func (s *shared) warnOfCredentials(env map[string]string) {
	for _, name := range slices.Sorted(maps.Keys(env)) {
		looksSecret := func(end string) bool { return strings.HasSuffix("_"+name, end) }
		if env[name] != "" && slices.ContainsFunc([]string{"_API_KEY", "_ACCESS_KEY", "_SECRET", "_PASSWORD", "_HF_TOKEN", "_ACCESS_TOKEN", "_SESSION_TOKEN"}, looksSecret) {
			s.notifyf("%s is stored and shown with the job; if it is a credential, pass it with --secret or --secret-file", name)
		}
	}
}

func readSecrets(spec *job.Spec, source secretSource) (map[string]string, error) {
	secrets := map[string]string{}
	for i, file := range spec.SecretFiles {
		if _, err := os.Stat(file); err != nil && !source.known {
			return nil, job.Errorf(job.ErrInvalid, "%s cannot be read: %v. Give the path of a file of NAME=value lines; what you gave is not shown, since it could be a secret",
				nth("secret file", i, len(spec.SecretFiles)), errors.Unwrap(err))
		}
		values, err := envfile.LoadSecrets(file)
		if err != nil {
			return nil, err
		}
		maps.Copy(secrets, values)
		// A retry reads the file again, perhaps from another folder.
		spec.SecretFiles[i], err = filepath.Abs(file)
		if err != nil {
			return nil, err
		}
	}
	var err error
	if git := spec.Git; git != nil && git.Secret != "" && secrets[git.Secret] == "" {
		secrets[git.Secret], err = source.lookup("the git secret", git.Secret)
		if err != nil {
			return nil, err
		}
	}
	for i, name := range spec.Secrets {
		secrets[name], err = source.lookup(nth("secret", i, len(spec.Secrets)), name)
		if err != nil {
			return nil, err
		}
	}
	for name, value := range secrets {
		if strings.HasPrefix(name, plan.ReservedPrefix) {
			return nil, job.Errorf(job.ErrInvalid, "secret %s: names that begin with %s are stint's own; choose another", name, plan.ReservedPrefix)
		}
		if !utf8.ValidString(value) || strings.ContainsRune(value, 0) {
			return nil, job.Errorf(job.ErrInvalid, "secret %s is not UTF-8 text: encode it, with base64 for example", name)
		}
		// Linux starts no process with a longer one.
		const most = 128<<10 - 1
		if size := len(name + "=" + value); size > most {
			return nil, job.Errorf(job.ErrInvalid, "secret %s has %d bytes with its name, and a process takes at most %d: compress or split it", name, size, most)
		}
		// An env file often holds the same variable, and Env is shown with the job.
		delete(spec.Env, name)
		for _, role := range spec.Roles {
			delete(role.Env, name)
		}
	}
	return secrets, nil
}

// addWebhook moves the notification's URL to the secrets, since whoever has it can post.
func (s *shared) addWebhook(spec *job.Spec, source secretSource, secrets map[string]string) error {
	notify := spec.Notify
	if notify == nil || notify.Webhook+notify.WebhookSecret == "" {
		return nil
	}
	address := notify.Webhook
	var err error
	if address == "" {
		address, err = source.lookup("notify.webhookSecret", notify.WebhookSecret)
	} else {
		notify.Webhook = ""
		notify.WebhookSecret = plan.WebhookSecret
	}
	// This is a retry of a job that was given the URL itself, which was erased when it ended.
	if address == "" && notify.WebhookSecret == plan.WebhookSecret {
		s.notifyf("the webhook's URL was not kept, so nothing will be posted; set %s to give it again", plan.WebhookSecret)
		notify.WebhookSecret = ""
		if notify.Command == "" {
			spec.Notify = nil
		}
		return nil
	}
	if err != nil {
		return err
	}
	u, err := url.Parse(address)
	if err != nil || u.Host == "" || !slices.Contains([]string{"https", "http"}, u.Scheme) {
		return job.Errorf(job.ErrInvalid, "the notification's webhook must be an https:// or http:// URL")
	}
	secrets[plan.WebhookSecret] = address
	return nil
}

// secretSource reads the secrets that a spec names.
//
// Whoever types $TOKEN for TOKEN gives a value where a name belongs, and a token can
// look just like a name. So no error quotes a name until it is known to be one.
type secretSource struct {
	environ []string
	// known says that these are names, since the job that this one retries found them.
	known bool
}

// lookup returns the value of the variable name. where says which flag or field gave the name.
func (s secretSource) lookup(where, name string) (string, error) {
	if value, ok := envvars.Parse(s.environ)[name]; ok {
		return value, nil
	}
	if s.known {
		return "", job.Errorf(job.ErrInvalid, "secret %s is not set in your environment: export it first", name)
	}
	var variables []string
	for _, entry := range s.environ {
		variable, value, _ := strings.Cut(entry, "=")
		if value == name && variable != "_" {
			return "", job.Errorf(job.ErrInvalid, "%s is the value of %s: give the name, %[2]s, with no $", where, variable)
		}
		variables = append(variables, variable)
	}
	hint := ""
	if near := strictyaml.Suggest(name, variables); near != "" {
		hint = fmt.Sprintf(" (did you mean %s?)", near)
	}
	return "", job.Errorf(job.ErrInvalid, "%s is not set in your environment%s: export the variable, and give its name with no $. "+
		"What you gave is not shown, since it could be the secret itself", where, hint)
}

// nth names one of several uses of a flag by its place, counted from 1.
func nth(what string, i, total int) string {
	if total == 1 {
		return "the " + what
	}
	return fmt.Sprintf("%s %d of %d", what, i+1, total)
}

// excludeJobFile keeps a job file out of every later bundle.
func (s *shared) excludeJobFile(path string) {
	// The program may change its folder before it submits.
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if !slices.Contains(s.secretJobFiles, path) {
		s.secretJobFiles = append(s.secretJobFiles, path)
	}
}

// secretFiles returns the files that no bundle may hold: those that secrets were
// read from, and each env file that sets a variable which is also passed as a secret.
func (s *shared) secretFiles(req *driver.Request, envFiles []string) []string {
	s.mu.Lock()
	files := slices.Concat(req.Spec.SecretFiles, s.secretJobFiles)
	s.mu.Unlock()
	isSecret := func(name string) bool {
		_, passed := req.Secrets[name]
		isWebhook := req.Spec.Notify != nil && name == req.Spec.Notify.WebhookSecret
		return passed || isWebhook
	}
	for _, file := range envFiles {
		// A pipe cannot be read again, and is in no bundle.
		if info, err := os.Stat(file); err != nil || !info.Mode().IsRegular() {
			continue
		}
		if values, err := envfile.Load(file); err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(values)), isSecret) {
			files = append(files, file)
		}
	}
	return files
}
