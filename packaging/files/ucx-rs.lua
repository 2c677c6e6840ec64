-- A Wireshark dissector for the TCP traffic of ucx-rs. docs/wire-format.md specifies the bytes.
--
--     tshark -X lua_script:ucx-rs.lua -r capture.pcapng -Y ucx
--
-- It knows a connection by its first bytes, so the capture has to include those.

local WIRE_VERSION = 3
local HELLO_LEN, CM_HEADER_LEN, RECORD_HEADER_LEN = 38, 8, 4
local BULK, ACK_REQUEST, GOODBYE = 0xf0, 0xf1, 0xffffffff
local MAX_MESSAGE = 16440

-- Each message is its name and its fields. A field with ? is optional, and one that is listed in
-- RECORDS or MESSAGES stands for those fields or for one of those messages.
local MESSAGES = {
    header = {
        [1] = "Tag tag",
        [2] = "TagLong tag len",
        [3] = "TagSync tag send",
        [4] = "TagRts tag rts",
        [5] = "Am envelope len",
        [6] = "AmRts envelope rts",
        [7] = "Stream to len",
        [8] = "Fragment",
        [9] = "Rndv rndv",
        [10] = "Rma rma",
        [11] = "Cancel tag send",
        [12] = "Throttle stream? is_on",
        [13] = "Disconnect to",
        [14] = "ReleaseEp to",
        [15] = "Absent",
        [16] = "Close close",
    },
    rndv = {
        [1] = "Ats send result read",
        [2] = "Rtr send fetch pass",
        [3] = "Data fetch len",
        [4] = "Withdraw fetch",
        [5] = "Stripe fetch pass offset len",
        [6] = "Flush send len",
        [7] = "CopyRtr send",
        [8] = "Copy send len?",
        [9] = "IpcRtr send fetch",
        [10] = "IpcHandle fetch",
        [11] = "IpcDone send fetch",
        [12] = "IpcAck fetch",
        [13] = "CopyAbort send",
    },
    rma = {
        [1] = "Put target len",
        [2] = "Get target len",
        [3] = "Post target atomic",
        [4] = "Fetch target atomic",
        [5] = "Flush",
        [6] = "Reply result word",
        [7] = "Data len",
    },
    close = {
        [1] = "Request number",
        [2] = "Ack number",
        [3] = "Cancel number",
        [4] = "Commit",
    },
}
local RECORDS = {
    rts = "send len exposed? ipc_scope?",
    exposed = "location key ports",
    ipc_scope = "memory_type host",
    envelope = "handler header_len reply_to?",
    reply_to = "worker number",
    stream = "worker number",
    to = "worker number",
    target = "region address",
    atomic = "op width operand compare",
}
-- The other fields have 8 bytes.
local WIDTHS = { handler = 2, header_len = 2, is_on = 1, memory_type = 1, op = 1, ports = 1, result = 1, width = 1 }
local DECIMAL = { handler = true, header_len = true, len = true, number = true, offset = true, read = true, width = true }
local CM_KINDS = { "request", "accept", "reject", "notify", "relayed reject" }

local ucx = Proto("ucx", "ucx-rs")
local fields = {
    message = ProtoField.string("ucx.message", "Message"),
    version = ProtoField.uint8("ucx.version", "Wire version"),
    sender = ProtoField.uint64("ucx.sender", "Sending worker", base.HEX),
    receiver = ProtoField.uint64("ucx.receiver", "Receiving worker", base.HEX),
    data = ProtoField.bytes("ucx.data", "Data"),
    data_len = ProtoField.uint32("ucx.data_len", "Length of the data"),
}

local function declare(list)
    for name in list:gmatch("%f[%w_]%l[%w_]*") do
        if not (RECORDS[name] or MESSAGES[name] or fields[name]) then
            local kind = ({ ProtoField.uint8, ProtoField.uint16, [8] = ProtoField.uint64 })[WIDTHS[name] or 8]
            fields[name] = kind("ucx." .. name, name, DECIMAL[name] and base.DEC or base.HEX)
        end
    end
end
for _, messages in pairs(MESSAGES) do
    for _, message in pairs(messages) do declare(message) end
end
for _, record in pairs(RECORDS) do declare(record) end
ucx.fields = fields

local add_message

-- Adds the fields of a list, and returns the offset after them. Inner messages add to `names`.
local function add_fields(list, bytes, at, tree, names)
    for name, optional in list:gmatch("([%w_]+)(%??)") do
        local is_present = optional == "" or bytes(at, 1):uint() ~= 0
        at = at + #optional
        if not is_present then
            tree:add(bytes(at - 1, 1), "no " .. name)
        elseif MESSAGES[name] then
            at = add_message(MESSAGES[name], bytes(at, 1):uint(), bytes, at + 1, tree, names)
        elseif RECORDS[name] then
            at = add_fields(RECORDS[name], bytes, at, tree, names)
        else
            tree:add_le(fields[name], bytes(at, WIDTHS[name] or 8))
            at = at + (WIDTHS[name] or 8)
        end
    end
    return at
end

function add_message(messages, kind, bytes, at, tree, names)
    local name, list = (messages[kind] or "Kind" .. kind):match("(%S+)(.*)")
    table.insert(names, name)
    return add_fields(list, bytes, at, tree, names)
end

-- The length of what starts at `at`, or nil if more bytes are needed to tell. No record can start
-- with "UXR": it would be longer than a message.
local function length_at(bytes, at)
    local left = bytes:len() - at
    if left < RECORD_HEADER_LEN then return nil end
    if bytes:raw(at, 4) == "UXRG" then return HELLO_LEN end
    if bytes:raw(at, 3) == "UXR" then
        return left >= CM_HEADER_LEN and CM_HEADER_LEN + bytes(at + 6, 2):le_uint() or nil
    end
    local kind, len = bytes(at, 1):uint(), bytes(at + 1, 3):le_uint()
    return RECORD_HEADER_LEN + ((kind == BULK or len <= MAX_MESSAGE) and len or 0)
end

-- Dissects one hello, message of the connection manager, or record. Secrets are not shown.
local function dissect_one(bytes, tree)
    if bytes:raw(0, 3) == "UXR" then
        local version = tree:add(fields.version, bytes(4, 1))
        if bytes(4, 1):uint() ~= WIRE_VERSION then
            version:add_expert_info(PI_PROTOCOL, PI_WARN, "This dissector is for version " .. WIRE_VERSION)
        end
        if bytes:raw(3, 1) ~= "G" then
            return "CM " .. (CM_KINDS[bytes(5, 1):uint()] or "unknown")
        end
        tree:add_le(fields.sender, bytes(6, 8))
        tree:add_le(fields.receiver, bytes(14, 8))
        return "Hello"
    end
    local kind, names, at = bytes(0, 1):uint(), {}, RECORD_HEADER_LEN
    if bytes(0, 4):le_uint() == GOODBYE then return "Goodbye" end
    if kind == ACK_REQUEST then return "AckRequest" end
    if kind == BULK then
        names = { "Bulk" }
    else
        at = add_message(MESSAGES.header, kind, bytes, at, tree, names)
    end
    if at < bytes:len() then
        tree:add(fields.data_len, bytes:len() - at):set_generated()
        tree:add(fields.data, bytes(at))
    end
    return table.concat(names, " ")
end

function ucx.dissector(bytes, packet, root)
    local at, names = 0, {}
    while at < bytes:len() do
        local len = length_at(bytes, at)
        if not len or at + len > bytes:len() then
            packet.desegment_offset = at
            packet.desegment_len = len and at + len - bytes:len() or DESEGMENT_ONE_MORE_SEGMENT
            break
        end
        local tree = root:add(ucx, bytes(at, len))
        local is_whole, name = pcall(dissect_one, bytes(at, len):tvb(), tree)
        if not is_whole then
            name = "Malformed"
            tree:add_expert_info(PI_MALFORMED, PI_ERROR, "It is too short for a message of UCP")
        end
        tree:append_text(", " .. name):add(fields.message, bytes(at, RECORD_HEADER_LEN), name)
        table.insert(names, name)
        at = at + len
    end
    packet.cols.protocol = "UCX"
    if #names > 0 then packet.cols.info = table.concat(names, ", ") end
    return bytes:len()
end

ucx:register_heuristic("tcp", function(bytes, packet, root)
    if bytes:len() < CM_HEADER_LEN or not bytes:raw(0, 4):match("^UXR[GLC]") then return false end
    packet.conversation = ucx
    ucx.dissector(bytes, packet, root)
    return true
end)
