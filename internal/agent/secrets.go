package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/stintml/stint/internal/storage"
)

func (a *agent) loadPrivate(ctx context.Context) error {
	location := a.plan.Site.PrivateFile
	if location == "" {
		return nil
	}
	var data []byte
	var err error
	if isS3(location) {
		var store storage.Store
		var name string
		if store, name, err = a.openObject(location); err == nil {
			data, err = storage.ReadFile(ctx, store, name)
		}
	} else {
		data, err = os.ReadFile(location)
	}
	if err != nil {
		return fmt.Errorf("reading the job's secrets: %w", err)
	}
	// The parser's own error could quote a secret.
	if json.Unmarshal(data, &a.private) != nil {
		return fmt.Errorf("reading the job's secrets: %s is damaged", location)
	}
	return nil
}

func (a *agent) erasePrivate(ctx context.Context) error {
	location := a.plan.Site.PrivateFile
	if !isS3(location) {
		if err := os.Remove(location); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	store, name, err := a.openObject(location)
	if err != nil {
		return err
	}
	return store.Remove(ctx, name)
}

func (a *agent) openObject(uri string) (store storage.Store, name string, err error) {
	last := strings.LastIndexByte(uri, '/')
	store, err = a.openStore(uri[:last], os.Getenv)
	return store, uri[last+1:], err
}
