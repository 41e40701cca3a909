-- A worker takes no more calls. The grace period of its tools starts if it was their last.
-- uses: base catalogue
-- request: worker
remove_worker(request.worker, now)
return 'true'
