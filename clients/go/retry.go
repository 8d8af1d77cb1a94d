package threadkeep

import (
	"context"
	"crypto/rand"
	"errors"
	mathrand "math/rand/v2"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

const (
	firstPause   = 50 * time.Millisecond
	longestPause = 2 * time.Second
)

// Reason returns an error's ErrorReason without its prefix, or "" if the server never answered.
func Reason(err error) string {
	for _, detail := range status.Convert(err).Details() {
		if info, ok := detail.(*errdetails.ErrorInfo); ok {
			return info.GetReason()
		}
	}
	return ""
}

func (c *Client) retry(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if _, ok := ctx.Deadline(); !ok {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, c.timeout)
		defer cancel()
	}
	identified := withRequestID(request.(proto.Message))
	for failures := 0; ; failures++ {
		err := invoke(ctx, method, identified, reply, conn, options...)
		if err == nil || !mayPass(err) || !pause(ctx, failures) {
			return err
		}
	}
}

// withRequestID returns a copy, so that the caller can send the same request as a new one.
func withRequestID[M proto.Message](request M) M {
	request = proto.CloneOf(request)
	message := request.ProtoReflect()
	if field := message.Descriptor().Fields().ByName("request_id"); field != nil && !message.Has(field) {
		message.Set(field, protoreflect.ValueOfString(rand.Text()))
	}
	return request
}

func mayPass(err error) bool {
	code, reason := status.Code(err), Reason(err)
	// A server cancels the calls that reach it as it stops. If the caller did, pause says so.
	isCancelled := code == codes.Canceled && !errors.Is(err, grpc.ErrClientConnClosing)
	isCut := reason == "" && (isCancelled || code == codes.Internal || code == codes.Unknown)
	return isCut || code == codes.Unavailable || reason == "THREAD_CHANGED"
}

// pause reports whether it waited to the end.
func pause(ctx context.Context, failures int) bool {
	longest := min(firstPause<<min(failures, 10), longestPause)
	select {
	case <-time.After(longest/2 + mathrand.N(longest/2)):
		return true
	case <-ctx.Done():
		return false
	}
}
