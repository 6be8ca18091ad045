package kafkaclient

import (
	"errors"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kgo"
)

const inflateBytes = 8 << 20

var (
	errInflated = errors.New("enough is decompressed for now")
)

// inflater stops decompressing after inflateBytes, and franz-go fetches the remaining
// batches again. Fetch limits count compressed bytes, so they alone bound no memory.
type inflater struct{ spent atomic.Int64 }

// Decompress implements kgo.Decompressor.
func (i *inflater) Decompress(src []byte, codec kgo.CompressionCodecType) ([]byte, error) {
	if i.spent.Load() >= inflateBytes {
		return nil, errInflated
	}
	out, err := decompressor.Decompress(src, codec)
	i.spent.Add(int64(len(out)))
	return out, err
}
