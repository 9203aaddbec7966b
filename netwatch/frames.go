package netwatch

import (
	"bytes"

	"golang.org/x/net/http2"
)

const frameHeaderSize = 9

// frameCounter counts the requests in what an HTTP/2 client sends.
type frameCounter struct {
	requests int

	skip   int    // the bytes that are left of the preface, or of a frame's payload
	header []byte // the start of the next frame
	stream uint32 // the newest; a later HEADERS frame of it holds trailers
}

func newFrameCounter() *frameCounter { return &frameCounter{skip: len(http2.ClientPreface)} }

func (f *frameCounter) scan(data []byte) {
	for len(data) > 0 {
		skipped := min(f.skip, len(data))
		f.skip -= skipped
		data = data[skipped:]
		taken := min(frameHeaderSize-len(f.header), len(data))
		f.header = append(f.header, data[:taken]...)
		data = data[taken:]
		frame, err := http2.ReadFrameHeader(bytes.NewReader(f.header))
		if err != nil {
			return // the rest of the header is still to come
		}
		f.header, f.skip = f.header[:0], int(frame.Length)
		if frame.Type == http2.FrameHeaders && frame.StreamID > f.stream {
			f.stream = frame.StreamID
			f.requests++
		}
	}
}
