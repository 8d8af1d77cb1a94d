// Package threadkeep is a client of Threadkeep: its generated stubs, on a connection whose
// commands retry and whose streams resume by themselves.
package threadkeep

import (
	"context"
	"crypto/tls"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"

	pb "threadkeep/gen/threadkeep/v1"
)

// Options are all optional.
type Options struct {
	// Token returns the current service key or JWT.
	Token func(context.Context) (string, error)
	// TLS is nil for plain text.
	TLS *tls.Config
	// Timeout is how long a call without a deadline has in all, and how long a dropped stream has
	// to come back. It defaults to 30 seconds.
	Timeout time.Duration
}

// Client has a stub for each service. Their unary calls are retried. For streams that resume, use
// Run, Snapshot, Watch and WatchThreads.
type Client struct {
	Runs    pb.RunServiceClient
	History pb.HistoryServiceClient
	Queue   pb.QueueServiceClient
	Files   pb.FileServiceClient
	Admin   pb.AdminServiceClient

	conn    *grpc.ClientConn
	timeout time.Duration
}

// New returns a client, which connects on its first call.
func New(target string, options Options, more ...grpc.DialOption) (*Client, error) {
	client := &Client{timeout: options.Timeout}
	if client.timeout == 0 {
		client.timeout = 30 * time.Second
	}
	transport := insecure.NewCredentials()
	if options.TLS != nil {
		transport = credentials.NewTLS(options.TLS)
	}
	reconnecting := backoff.Config{BaseDelay: firstPause, Multiplier: 2, MaxDelay: longestPause}
	dial := []grpc.DialOption{
		grpc.WithTransportCredentials(transport),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(32 << 20)), // For GetMessage.
		grpc.WithChainUnaryInterceptor(client.retry),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second}),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: reconnecting, MinConnectTimeout: 10 * time.Second}),
	}
	if options.Token != nil {
		dial = append(dial, grpc.WithPerRPCCredentials(bearer(options.Token)))
	}
	conn, err := grpc.NewClient(target, append(dial, more...)...)
	if err != nil {
		return nil, err
	}
	client.conn = conn
	client.Runs, client.History = pb.NewRunServiceClient(conn), pb.NewHistoryServiceClient(conn)
	client.Queue, client.Files = pb.NewQueueServiceClient(conn), pb.NewFileServiceClient(conn)
	client.Admin = pb.NewAdminServiceClient(conn)
	return client, nil
}

// Close ends the connection, and any streams on it. Their runs go on.
func (c *Client) Close() error { return c.conn.Close() }

// StaticToken is for a token that never changes, such as a service key.
func StaticToken(token string) func(context.Context) (string, error) {
	return func(context.Context) (string, error) { return token, nil }
}

type bearer func(context.Context) (string, error)

func (b bearer) GetRequestMetadata(ctx context.Context, _ ...string) (map[string]string, error) {
	token, err := b(ctx)
	return map[string]string{"authorization": "Bearer " + token}, err
}

// RequireTransportSecurity is false for servers on loopback, or behind a sidecar.
func (bearer) RequireTransportSecurity() bool { return false }
