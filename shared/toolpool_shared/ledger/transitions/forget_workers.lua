-- Empties the catalogue. For a local pool's data folder, whose earlier workers are gone for certain.
-- uses: base catalogue
local dropped = redis_call('HKEYS', MANIFESTS)
redis_call('DEL', WORKERS, P .. 'workers:info', MANIFESTS, P .. 'versions')
drop_manifests(dropped, {})
return 'true'
