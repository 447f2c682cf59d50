//go:build e2e && linux

package standin

import (
	"archive/tar"
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stintml/stint/internal/storage/s3"
)

// node is one instance. Its dir holds what becomes /opt/ml, /tmp and /etc/hosts.
type node struct {
	index     int
	host, dir string
	// synced holds the checkpoints as they were last downloaded or uploaded.
	synced map[string]fs.FileInfo
}

func (n *node) path(inML string) string { return filepath.Join(n.dir, "ml", inML) }

func (t *training) checkpointDir(n *node) string {
	return n.path(strings.TrimPrefix(cmp.Or(t.CheckpointConfig.LocalPath, "/opt/ml/checkpoints"), "/opt/ml"))
}

func (t *training) layOut(n *node, all []*node) error {
	var hosts []string
	hostsFile := "127.0.0.1 localhost\n"
	for _, other := range all {
		hosts = append(hosts, other.host)
		hostsFile += fmt.Sprintf("127.0.1.%d %s\n", other.index+1, other.host)
	}
	slices.Sort(hosts)
	for _, dir := range []string{"input/config", "input/data", "model", "output/data", "../tmp"} {
		if err := os.MkdirAll(n.path(dir), 0o755); err != nil {
			return err
		}
	}
	channels := object{}
	for _, c := range t.InputDataConfig {
		source := c.DataSource.S3DataSource
		channels[c.ChannelName] = object{"TrainingInputMode": "File", "S3DistributionType": source.S3DataDistributionType, "RecordWrapperType": "None"}
		if c.DataSource.FileSystemDataSource != nil {
			// An empty folder stands for the mount.
			if err := os.Mkdir(n.path("input/data/"+c.ChannelName), 0o755); err != nil {
				return err
			}
			continue
		}
		mine := func(i int) bool { return source.S3DataDistributionType != "ShardedByS3Key" || i%len(all) == n.index }
		if count, err := t.download(source.S3Uri, n.path("input/data/"+c.ChannelName), mine); err != nil {
			return err
		} else if count == 0 {
			return fmt.Errorf("no S3 objects found under S3 URL %q given in input data source", source.S3Uri)
		}
	}
	for name, content := range map[string]any{
		"inputdataconfig.json": channels, "hyperparameters.json": orEmpty(t.HyperParameters),
		"resourceconfig.json": object{"current_host": n.host, "current_instance_type": t.ResourceConfig.InstanceType, "hosts": hosts, "network_interface_name": "lo"},
	} {
		data, _ := json.Marshal(content)
		if err := os.WriteFile(n.path("input/config/"+name), data, 0o644); err != nil {
			return err
		}
	}
	if t.CheckpointConfig != nil {
		uri := strings.TrimRight(t.CheckpointConfig.S3Uri, "/") + "/"
		if _, err := t.download(uri, t.checkpointDir(n), func(int) bool { return true }); err != nil {
			return err
		}
		n.synced = filesIn(t.checkpointDir(n))
	}
	return os.WriteFile(filepath.Join(n.dir, "hosts"), []byte(hostsFile), 0o644)
}

func orEmpty(m map[string]string) map[string]string {
	if m == nil {
		return map[string]string{}
	}
	return m
}

func (s *Service) bucket(uri string) (store *s3.Store, key string, err error) {
	bucket, key, _ := strings.Cut(strings.TrimPrefix(uri, "s3://"), "/")
	keys := map[string]string{"AWS_ACCESS_KEY_ID": s.options.AccessKey, "AWS_SECRET_ACCESS_KEY": s.options.SecretKey}
	store, err = s3.New("s3://"+bucket, s3.Options{Endpoint: s.options.S3, Getenv: func(name string) string { return keys[name] }})
	return store, key, err
}

// download fetches every key that starts with the URI's, as a channel does. No file is executable.
func (t *training) download(uri, dir string, wanted func(i int) bool) (count int, err error) {
	store, prefix, err := t.bucket(uri)
	if err != nil {
		return 0, err
	}
	parent, _ := path.Split(prefix)
	entries, err := store.List(t.killed, strings.TrimSuffix(parent, "/"))
	if err = errors.Join(err, os.MkdirAll(dir, 0o755)); err != nil {
		return 0, err
	}
	for _, entry := range entries {
		if !strings.HasPrefix(entry.Name, prefix) {
			continue
		}
		if count++; !wanted(count - 1) {
			continue
		}
		name, inFolder := strings.CutPrefix(entry.Name, strings.TrimSuffix(prefix, "/")+"/")
		if !inFolder {
			name = strings.TrimPrefix(entry.Name, parent)
		}
		content, err := store.Open(t.killed, entry.Name, 0)
		if err != nil {
			return 0, err
		}
		data, err := io.ReadAll(content)
		dest := filepath.Join(dir, name)
		if err = errors.Join(err, content.Close(), os.MkdirAll(filepath.Dir(dest), 0o755), os.WriteFile(dest, data, 0o644)); err != nil {
			return 0, err
		}
	}
	return count, nil
}

func filesIn(dir string) map[string]fs.FileInfo {
	files := map[string]fs.FileInfo{}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files[name], err = entry.Info()
		}
		return err
	})
	return files
}

func (t *training) put(uri string, content []byte) error {
	store, key, err := t.bucket(uri)
	if err != nil {
		return err
	}
	return store.Put(t.killed, key, bytes.NewReader(content))
}

// upload saves the last changes to the checkpoints, and the artifacts of all the nodes together.
func (t *training) upload(nodes []*node) error {
	if err := t.syncCheckpoints(nodes); err != nil {
		return err
	}
	for archive, dir := range map[string]string{"model.tar.gz": "model", "output.tar.gz": "output/data"} {
		var packed bytes.Buffer
		compressor := gzip.NewWriter(&packed)
		out := tar.NewWriter(compressor)
		count := 0
		for _, n := range nodes {
			count += len(filesIn(n.path(dir)))
			if err := out.AddFS(os.DirFS(n.path(dir))); err != nil {
				return err
			}
		}
		if err := errors.Join(out.Close(), compressor.Close()); err != nil {
			return err
		}
		if count > 0 {
			if err := t.put(strings.TrimRight(t.OutputDataConfig.S3OutputPath, "/")+"/"+t.name+"/output/"+archive, packed.Bytes()); err != nil {
				return err
			}
		}
	}
	return nil
}
