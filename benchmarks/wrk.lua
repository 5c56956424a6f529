-- Cycles through the request bodies in a directory, and prints a JSON summary for wrk.py.
-- Arguments: HTTP method, directory, body count, and substrings of which each successful response must contain one.
local threads, requests, expected, sent_count = {}, {}, {}, 0
status_counts, mismatch_count = {}, 0 -- global, so that done() can read them from the thread

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  local method, directory, body_count = arguments[1], arguments[2], tonumber(arguments[3])
  for index = 0, body_count - 1 do
    local file = assert(io.open(directory .. "/" .. index, "rb"))
    table.insert(requests, wrk.format(method, nil, nil, file:read("*a")))
    file:close()
  end
  for index = 4, #arguments do
    table.insert(expected, arguments[index])
  end
end

function request()
  sent_count = sent_count + 1
  return requests[sent_count % #requests + 1]
end

function response(status, _, body)
  status_counts[status] = (status_counts[status] or 0) + 1
  if status ~= 200 or #expected == 0 then return end
  for _, substring in ipairs(expected) do
    if body:find(substring, 1, true) then return end
  end
  mismatch_count = mismatch_count + 1
end

function done(summary, latency)
  local entries, errors = {}, summary.errors
  for status, count in pairs(threads[1]:get("status_counts")) do
    table.insert(entries, string.format('"%d": %d', status, count))
  end
  io.write(string.format(
    '{"seconds": %f, "median_ms": %f, "p99_ms": %f, ' ..
    '"mismatch_count": %d, "socket_error_count": %d, "status_counts": {%s}}\n',
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3,
    threads[1]:get("mismatch_count"), errors.connect + errors.read + errors.write + errors.timeout,
    table.concat(entries, ", ")))
end
