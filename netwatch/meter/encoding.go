package meter

import (
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/andybalholm/brotli"
	"github.com/klauspost/compress/zstd"

	"lab/internal/plain"
)

// decode undoes a body's Content-Encoding. Closing the result does not close the body.
func decode(header http.Header, body io.Reader) (io.ReadCloser, error) {
	switch encoding := strings.ToLower(header.Get("Content-Encoding")); encoding {
	case "", "identity":
		return io.NopCloser(body), nil
	case "gzip", "x-gzip":
		return gzip.NewReader(body)
	case "deflate":
		return zlib.NewReader(body)
	case "br":
		return io.NopCloser(brotli.NewReader(body)), nil
	case "zstd":
		// 8 MiB is the largest window that HTTP allows.
		decoder, err := zstd.NewReader(body, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(8<<20))
		if err != nil {
			return nil, err
		}
		return decoder.IOReadCloser(), nil
	default:
		return nil, fmt.Errorf("unknown content encoding %s", plain.Line(encoding, 40))
	}
}

// read takes in a request's body, uncompressed. With an error it gives the status to answer with.
func (m *Meter) read(c *call, r *http.Request) (status int, err error) {
	if r.Header.Get("Content-Encoding") != "" {
		m.decompressing <- struct{}{} // Close interrupts those ahead
		defer func() { <-m.decompressing }()
		c.Seen.Edits = append(c.Seen.Edits, "decompressed")
	}
	source, err := decode(r.Header, r.Body)
	if err != nil {
		return http.StatusUnsupportedMediaType, err
	}
	defer source.Close()
	var body strings.Builder
	body.Grow(int(min(max(r.ContentLength, 0), bufferSize))) // a claimed length is not yet paid for
	buffer := buffers.Get()
	defer buffers.Put(buffer)
	for {
		n, err := source.Read(buffer)
		if body.Len()+n > maxRequest || r.ContentLength > maxRequest {
			return http.StatusRequestEntityTooLarge, m.tooLarge("a model request", maxRequest)
		}
		if err := m.charge(c, n); err != nil {
			return http.StatusRequestEntityTooLarge, err
		}
		body.Write(buffer[:n])
		if err == io.EOF {
			c.request = body.String()
			return 0, nil
		} else if err != nil {
			return http.StatusBadRequest, fmt.Errorf("reading the request: %w", err)
		}
	}
}
