"""The Lua scripts of the Redis log.

Redis does not roll a script back after an error. So each script reads every key that it will change,
which checks their types, and then passes all its writes to ``execute_all``, which checks the user's
permissions before the first. Whatever a worker needs in order to drain a full Redis has ``allow-oom``.
"""

_READ_CLOCK = """
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
"""

_FUNCTIONS = """
local function format_integer(number) return string.format('%d', number) end

local function require_permission(command)
    if not redis.acl_check_cmd(unpack(command)) then
        error({err = 'NOPERM the user may not run ' .. command[1] .. ', which Eigenstream needs; grant it'})
    end
end

local function execute_all(commands)
    for _, command in ipairs(commands) do require_permission(command) end
    for _, command in ipairs(commands) do redis.call(unpack(command)) end
end
"""

_PRELUDE = _READ_CLOCK + _FUNCTIONS

_READ_REPLICATION = """
local replication = redis.call('INFO', 'replication')
if not string.find(replication, 'role:master', 1, true) then
    return redis.error_reply('READONLY the server is a replica')
end
local replication_id = string.match(replication, 'master_replid:(%x+)') or ''
local replica_count = tonumber(string.match(replication, 'connected_slaves:(%d+)') or 0)
"""

_VALIDATE_REPLICATION_ID = f"""
{_READ_REPLICATION}
local expected_id = table.remove(ARGV, 1)
if expected_id ~= '*' and expected_id ~= replication_id then
    return redis.error_reply('FAILOVER the replication id has changed')
end
"""
"""Consumes the first argument: the expected replication id, or ``*`` for any."""

_REQUIRE_REPLICA = """
if replica_count > 0 then
    require_permission({'WAIT', '1', '1'})
    if not string.find(replication, 'state=online', 1, true) then
        return redis.error_reply('NOREPLICAS no replica has finished synchronising')
    end
end
"""

_APPEND_COMMANDS = """
local state, entries, sizes = unpack(KEYS)
local head, bytes = unpack(redis.call('HMGET', state, 'head', 'bytes'))
redis.call('ZCARD', sizes)

-- XADD comes first, as the one command that the stream's content can make fail.
local commands = {}
local function add_append_commands(record_count, payload)
    local start = head
    head, bytes = format_integer(head + record_count), format_integer(bytes + #payload)
    table.insert(commands, {'XADD', entries, head .. '-0', 'start', start, 'payload', payload})
    table.insert(commands, {'ZADD', sizes, head, head .. ':' .. #payload})
    table.insert(commands, {'HSET', state, 'head', head, 'bytes', bytes})
end
"""

APPEND_ENTRIES = f"""#!lua
{_PRELUDE}{_VALIDATE_REPLICATION_ID}{_REQUIRE_REPLICA}{_APPEND_COMMANDS}
local min_head, max_bytes, channel, name, ttl = unpack(ARGV, 1, 5)
if not head or tonumber(head) < tonumber(min_head) then return {{'stream_lost', 0}} end
local old_head, is_full = head, tonumber(bytes) >= tonumber(max_bytes)
local key_index, new_values = 3, {{}}
for index = 6, #ARGV, 4 do
    local payload, record_count, expected, value = unpack(ARGV, index, index + 3)
    if record_count ~= '0' then add_append_commands(record_count, payload) end
    if value ~= '' then
        key_index = key_index + 1
        local key = KEYS[key_index]
        if (new_values[key] or redis.call('HGET', key, 'note') or '') ~= expected then
            return {{'idempotency_conflict', 0}}
        end
        new_values[key] = value
        table.insert(commands, {{'HSET', key, 'note', value, 'offset', head}})
        table.insert(commands, {{'EXPIRE', key, ttl}})
    end
end
if head ~= old_head and is_full then return {{'backlog_full', 0}} end
execute_all(commands)
if head ~= old_head then redis.pcall('PUBLISH', channel, name) end
return {{tonumber(head), replica_count}}
"""
"""Each entry has four arguments. One whose idempotency ``value`` is not empty also has the next key."""

CREATE_STREAM = f"""#!lua
{_READ_REPLICATION}
redis.call('HSET', KEYS[1], 'head', ARGV[1], 'bytes', 0)
return replication_id
"""

COUNT_REPLICAS = f"""#!lua flags=no-writes
{_VALIDATE_REPLICATION_ID}
return replica_count
"""

WRITE_BARRIER = f"""#!lua flags=allow-oom
{_VALIDATE_REPLICATION_ID}
redis.call('SET', KEYS[1], '', 'EX', 60)
"""
"""``WAIT`` covers only what precedes the last write of its own connection, so this script makes one."""

TRIM_ENTRIES = f"""#!lua flags=allow-oom
{_PRELUDE}{_VALIDATE_REPLICATION_ID}
local state, entries, sizes = unpack(KEYS)
local bytes = redis.call('HGET', state, 'bytes')
if not bytes then return end
for _, size in ipairs(redis.call('ZRANGEBYSCORE', sizes, 0, ARGV[1])) do
    bytes = bytes - string.match(size, ':(%d+)')
end
execute_all({{
    {{'XTRIM', entries, 'MINID', ARGV[1] .. '-1'}},
    {{'ZREMRANGEBYSCORE', sizes, '0', ARGV[1]}},
    {{'HSET', state, 'bytes', format_integer(bytes)}},
}})
"""

ADD_DEAD_LETTER = f"""#!lua flags=allow-oom
{_VALIDATE_REPLICATION_ID}
local entries, dead_letters = unpack(KEYS)
for _, entry in ipairs(redis.call('XRANGE', entries, ARGV[1], ARGV[1])) do
    redis.call('HSET', dead_letters, ARGV[1], entry[2][4])
end
"""

REPLACE_DEAD_LETTER = """#!lua flags=allow-oom
if redis.call('HGET', KEYS[1], ARGV[1]) then redis.call('HSET', KEYS[1], ARGV[1], ARGV[2]) end
"""

RESEND_DEAD_LETTER = f"""#!lua
{_PRELUDE}{_VALIDATE_REPLICATION_ID}{_REQUIRE_REPLICA}{_APPEND_COMMANDS}
local dead_letters, stop, record_count, min_head = KEYS[4], unpack(ARGV)
local payload = redis.call('HGET', dead_letters, stop)
if not payload then return end
if not head or tonumber(head) < tonumber(min_head) then return 'stream_lost' end
add_append_commands(record_count, payload)
table.insert(commands, {{'HDEL', dead_letters, stop}})
execute_all(commands)
"""

GET_STATUS = f"""#!lua flags=no-writes
{_PRELUDE}{_READ_REPLICATION}
local head, bytes, urgent_until = unpack(redis.call('HMGET', KEYS[1], 'head', 'bytes', 'urgent_until'))
return {{replication_id, head, bytes, tonumber(urgent_until or 0) > now and 1 or 0}}
"""

NOTIFY_WORKERS = f"""#!lua flags=allow-oom
{_PRELUDE}
local channel, name, urgent_for = unpack(ARGV)
if urgent_for ~= '0' and redis.call('EXISTS', KEYS[1]) == 1 then
    local deadline = math.max(now + urgent_for, redis.call('HGET', KEYS[1], 'urgent_until') or 0)
    redis.call('HSET', KEYS[1], 'urgent_until', format_integer(deadline))
end
redis.pcall('PUBLISH', channel, name)
"""

ACQUIRE_LEASE = """#!lua flags=allow-oom
local owner, ttl = unpack(ARGV)
if (redis.call('GET', KEYS[1]) or owner) ~= owner then return 0 end
if ttl == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], owner, 'PX', ttl) end
return 1
"""

REPORT_LOAD = f"""#!lua flags=allow-oom
{_PRELUDE}
local owner, load, ttl = unpack(ARGV)
local commands = {{{{'HSET', KEYS[1], owner, string.format('%d:%d', load, now + ttl)}}}}
local workers, loads = redis.call('HGETALL', KEYS[1]), {{}}
for index = 1, #workers, 2 do
    local other_load, expires = string.match(workers[index + 1], '(%d+):(%d+)')
    if workers[index] ~= owner then
        if tonumber(expires) <= now then
            table.insert(commands, {{'HDEL', KEYS[1], workers[index]}})
        else
            table.insert(loads, tonumber(other_load))
        end
    end
end
execute_all(commands)
return loads
"""

PROBE = f"""#!lua
{_FUNCTIONS}{_READ_REPLICATION}{_REQUIRE_REPLICA}
local key = KEYS[1]
for _, command in ipairs({{
    {{'PING'}}, {{'TIME'}},
    {{'GET', key}}, {{'SET', key, ''}}, {{'DEL', key}}, {{'UNLINK', key}}, {{'EXISTS', key}},
    {{'EXPIRE', key, '1'}}, {{'HGET', key, ''}}, {{'HMGET', key, ''}}, {{'HGETALL', key}}, {{'HKEYS', key}},
    {{'HSET', key, '', ''}}, {{'HDEL', key, ''}}, {{'XADD', key, '*', '', ''}}, {{'XRANGE', key, '-', '+'}},
    {{'XTRIM', key, 'MINID', '0'}}, {{'ZADD', key, '0', ''}}, {{'ZCARD', key}},
    {{'ZRANGEBYSCORE', key, '0', '0'}}, {{'ZREMRANGEBYSCORE', key, '0', '0'}},
}}) do require_permission(command) end
return replica_count
"""
"""It writes nothing, but is declared as a write, so Redis rejects it whenever it would an append."""

REQUEST_PURGE = f"""#!lua flags=allow-oom
{_PRELUDE}
local first = redis.call('HGET', KEYS[1], 'first') or format_integer(now)
redis.call('HSET', KEYS[1], 'first', first, 'last', format_integer(now))
"""

CLAIM_PURGE = f"""#!lua flags=allow-oom
{_PRELUDE}
local delay, trim_allowance = tonumber(ARGV[1]), tonumber(ARGV[2])
local first, last = unpack(redis.call('HMGET', KEYS[1], 'first', 'last'))
if not first or math.abs(now - first) < delay then return 0 end
if now - last < trim_allowance then
    redis.call('HSET', KEYS[1], 'first', format_integer(now))
else
    redis.call('DEL', KEYS[1])
end
return 1
"""
"""Returns 1 to the one process that is to rewrite the append-only file. A recent request stays pending."""
