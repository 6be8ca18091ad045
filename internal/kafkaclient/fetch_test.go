package kafkaclient

import (
	"testing"

	"github.com/IBM/sarama"
)

// sarama drops the batches that compaction left empty, so a response that has those and
// then the start of a large batch shows only the latter.
func TestAReaderPassesEmptyBatchesInFrontOfOneThatWasCutOff(t *testing.T) {
	t.Parallel()
	cutOff := &sarama.RecordBatch{FirstOffset: 40, LastOffsetDelta: 9, PartialTrailingRecord: true}
	block := &sarama.FetchResponseBlock{RecordsSet: []*sarama.Records{{RecordBatch: cutOff}}}
	for offset, want := range map[int64]int64{7: 40, 40: 40, 45: 45} {
		if got := committedRecords(block, offset); got.Next != want || len(got.Records) != 0 {
			t.Errorf("from offset %d: got %d records and next offset %d, want none and %d", offset, len(got.Records), got.Next, want)
		}
	}
}
