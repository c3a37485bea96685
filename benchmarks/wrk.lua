-- Takes pairs of a route and a file, POSTs them in turn, and ends with one line of JSON.

function init(words)
  wrk.method = "POST"
  local messages = {}
  for place = 1, #words / 2 do
    wrk.path = words[2 * place - 1]
    local file = assert(io.open(words[2 * place], "rb"))
    wrk.body = file:read("*a")
    file:close()
    messages[place] = wrk.format()
  end

  -- Without a `request` function wrk repeats one message and never calls Lua again.
  if #messages > 1 then
    local place = 0
    function request()
      place = place % #messages + 1
      return messages[place]
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"answered": %d, "errors": %d, "duration_us": %d, "p50_us": %d, "p99_us": %d}',
    summary.requests - errors.status,
    errors.status + errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration, latency:percentile(50), latency:percentile(99)))
end
