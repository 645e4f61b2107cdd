-- For wrk: posts the file $BODY, counts replies that differ from the file $EXPECTED, and prints JSON.
local function read(variable)
  return assert(io.open(os.getenv(variable), "rb")):read("*a")
end

wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
wrk.body = read("BODY")

local expected, threads = read("EXPECTED"), {}
wrong = 0

function setup(thread)
  table.insert(threads, thread)
end

function response(status, _, body)
  if status ~= 200 or body ~= expected then wrong = wrong + 1 end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format('{"rate": %f, "p50": %f, "p99": %f, "wrong": %d}',
    summary.requests / summary.duration * 1e6, latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout))
end
