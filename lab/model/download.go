package model

import (
	"context"
	"strings"

	"lab/lab/model/internal/hub"
)

// ErrHubUnreachable is in the error of [Download] when the model hub gives no answer, so that the size is unknown.
var ErrHubUnreachable = hub.ErrUnreachable

// Download returns how many bytes of weights opening a checked spec would download.
func Download(ctx context.Context, spec Spec) (int64, error) {
	if spec.Server != "" || !strings.HasPrefix(spec.Source, hub.Prefix) {
		return 0, nil
	}
	ref, err := hub.Parse(spec.Source)
	if err != nil {
		return 0, err
	}
	if _, ok := ref.Cached(); ok {
		return 0, nil
	}
	_, bytes, err := ref.Find(ctx)
	return bytes, err
}
