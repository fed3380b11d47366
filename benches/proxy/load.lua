-- Sends the request in the file args[1], with a new number wherever it has a run of @.
local parts, run, sent = {}, 0, 0

function init(args)
  for part in io.open(args[1], "rb"):read("*a"):gmatch("[^@]+") do
    parts[#parts + 1] = part
  end
  run = tonumber(args[2])
end

function request()
  if #parts == 1 then
    return parts[1]
  end
  sent = sent + 1
  return table.concat(parts, string.format("%010d%08d", run, sent))
end
