package worker

// drainRecords takes what a runner has logged so far, which must be sent before the reports of its calls.
// That cannot wait for a script that is behind, so the calls that have not begun do.
func (f *feed) drainRecords() {
	records := f.runner.records
	records.Drain(f.runner.Runner)
	if records.Overfull() {
		f.worker.mu.Lock()
		defer f.worker.mu.Unlock()
		f.takeBack()
	}
}

// awaitRecordsRead returns when the script has caught up with the job's log records, or the attempt is stopped.
func (w *worker) awaitRecordsRead(a *attempt) {
	ctx, cancel := w.context(a)
	defer cancel()
	a.job.records.AwaitRoom(ctx)
}
