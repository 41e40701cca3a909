-- Ends a worker's wait for messages, so that it looks again at what it has room for.
-- uses: base
-- request: worker
ring(request.worker)
return 'true'
