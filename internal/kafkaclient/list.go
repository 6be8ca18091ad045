package kafkaclient

import (
	"context"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

// Topics lists the cluster's topics.
func (c *Client) Topics(ctx context.Context) ([]string, error) {
	response, err := CallAny(ctx, c, (*sarama.Broker).GetMetadata, func() *sarama.MetadataRequest { return &sarama.MetadataRequest{Version: 10} })
	if err != nil {
		return nil, err
	}
	return slices.Sorted(maps.Keys(newView(response, nil).Topics)), nil
}
