-- Notes the time, in microseconds, at which a client found that Redis had forgotten store.lua.
-- That is how a restart or a failover shows, even where INFO is forbidden.
if redis.call('EXISTS', 'arc-store:meta') == 1 then
  local time = redis.call('TIME')
  local woke = string.format('%.0f', tonumber(time[1]) * 1e6 + tonumber(time[2]))
  -- A Redis that is full or read-only must still be readable.
  redis.pcall('HSET', 'arc-store:meta', 'woke', woke)
end
return 0
