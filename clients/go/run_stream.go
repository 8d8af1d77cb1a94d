package threadkeep

import (
	"cmp"
	"context"
	"iter"
	"strings"

	pb "threadkeep/gen/threadkeep/v1"
)

// A RunError says that a run failed or, from Ask, that it was stopped or waits.
type RunError struct {
	// Reason is the error's code, or "STOPPED" or "WAITING".
	Reason, Message string
	// Result has what the run had produced. It is nil in an error from Events.
	Result *pb.GetRunResponse
}

func (e *RunError) Error() string { return "threadkeep: " + e.Reason + ": " + e.Message }

// A RunStream is a run that goes on whether or not it is read. Use one of Events, Text, Wait and
// Close, each of which frees the stream when it is done.
type RunStream struct {
	RunID string
	// OnRestart is called if Events starts over with a snapshot, as when the run's server was lost.
	OnRestart func()

	first *pb.RunResponse
	next  func() (*pb.RunResponse, error, bool)
	stop  func()
	wait  func() (*pb.GetRunResponse, error)
}

func start(ctx context.Context, thread Thread, request *pb.RunRequest) (*RunStream, error) {
	request = withRequestID(request)
	next, stop := iter.Pull2(thread.client.Run(ctx, request))
	first, err, _ := next()
	if err != nil {
		stop()
		return nil, err
	}
	// A message that is sent again joins the run that it had.
	run := &RunStream{RunID: cmp.Or(first.GetItemId(), request.RequestId), first: first, next: next, stop: stop}
	if events := first.GetEvents(); len(events) > 0 {
		run.RunID = cmp.Or(events[0].GetRunStarted().GetRunId(), run.RunID)
	}
	run.wait = func() (*pb.GetRunResponse, error) { return thread.Wait(ctx, run.RunID) }
	return run, nil
}

// Events yields the run's events. If the run fails, a *RunError follows the last.
func (r *RunStream) Events() iter.Seq2[*pb.Event, error] {
	return func(yield func(*pb.Event, error) bool) {
		var last *pb.Event
		for response, err := range r.responses {
			if err != nil {
				yield(nil, err)
				return
			}
			if response.GetFresh() && last != nil && r.OnRestart != nil {
				r.OnRestart()
			}
			for _, last = range response.GetEvents() {
				if !yield(last, nil) {
					return
				}
			}
		}
		if failed := last.GetRunError(); failed != nil {
			yield(nil, &RunError{Reason: failed.GetCode(), Message: failed.Message})
		}
	}
}

// Text yields the answer's text as it comes, with no repeat. If the run fails, a *RunError follows.
func (r *RunStream) Text() iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var told strings.Builder
		speakers, last := map[string]bool{}, ""
		for response, err := range r.responses {
			if err != nil {
				yield("", err)
				return
			}
			if response.GetFresh() { // What follows may not fit on. The stored answer says what does.
				break
			}
			for _, event := range response.GetEvents() {
				if opened := event.GetTextMessageStart(); opened != nil {
					speakers[opened.MessageId] = event.SubagentRunId == nil && cmp.Or(opened.GetRole(), "assistant") == "assistant"
				} else if said := event.GetTextMessageContent(); said.GetDelta() != "" && speakers[said.MessageId] {
					more := said.Delta
					if last != "" && last != said.MessageId {
						more = "\n\n" + more
					}
					told.WriteString(more)
					if last = said.MessageId; !yield(more, nil) {
						return
					}
				}
			}
		}
		result, err := r.Wait()
		if rest, fits := strings.CutPrefix(result.GetText(), told.String()); fits && rest != "" && !yield(rest, nil) {
			return
		}
		if err = cmp.Or(err, failure(result)); err != nil {
			yield("", err)
		}
	}
}

// Wait waits for the ending, whatever it is.
func (r *RunStream) Wait() (*pb.GetRunResponse, error) {
	r.Close()
	return r.wait()
}

// Close stops reading. The run goes on.
func (r *RunStream) Close() { r.stop() }

func (r *RunStream) responses(yield func(*pb.RunResponse, error) bool) {
	defer r.Close()
	for response, err, ok := r.first, error(nil), true; ok && yield(response, err); {
		response, err, ok = r.next()
	}
}

func failure(result *pb.GetRunResponse) error {
	if run := result.GetRun(); run.GetStatus() == pb.RunStatus_RUN_STATUS_FAILED {
		return &RunError{run.ErrorCode, run.ErrorMessage, result}
	}
	return nil
}
