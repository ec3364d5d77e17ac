package cluster

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// A protocol is one of Kafka's two ways to run a transaction (KIP-890). A producer chooses by the
// versions of Produce and EndTxn that it sends. Brokers list the later versions even where the cluster's
// transaction.version is below 2, and some then refuse them, so the choice is not the transport's to make.
type protocol struct {
	produce, endTxn int16 // These are the latest versions to send.
	// bumpsEpoch says that each transaction has its own epoch, so no late request can reach the next one.
	bumpsEpoch bool
}

var (
	oldProtocol = protocol{produce: 11, endTxn: 4}
	newProtocol = protocol{produce: new(kmsg.ProduceRequest).MaxVersion(), endTxn: new(kmsg.EndTxnRequest).MaxVersion(), bumpsEpoch: true}
)

// askProtocol returns the protocol that a broker's cluster has enabled.
func askProtocol(ctx context.Context, broker kmsg.Requestor) (protocol, error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "foldlog", "1" // A broker refuses empty ones.
	resp, err := req.RequestWith(ctx, broker)
	if err != nil {
		return protocol{}, err
	}
	enabled := slices.ContainsFunc(resp.FinalizedFeatures, func(f kmsg.ApiVersionsResponseFinalizedFeature) bool {
		return f.Name == "transaction.version" && f.MaxVersionLevel >= 2
	})
	if enabled {
		return newProtocol, kerr.ErrorForCode(resp.ErrorCode)
	}
	return oldProtocol, kerr.ErrorForCode(resp.ErrorCode)
}

// cappedProduce and cappedEndTxn are requests that the transport sends in no version above most.
type (
	cappedProduce struct {
		*kmsg.ProduceRequest
		most int16
	}
	cappedEndTxn struct {
		*kmsg.EndTxnRequest
		most int16
	}
)

func (r cappedProduce) MaxVersion() int16 { return r.most }
func (r cappedEndTxn) MaxVersion() int16  { return r.most }

// send is RequestWith for a capped request, whose response is an R.
func send[R kmsg.Response](ctx context.Context, to kmsg.Requestor, req kmsg.Request) (R, error) {
	answer, err := to.Request(ctx, req)
	resp, _ := answer.(R) // There is none after an error.
	return resp, err
}
