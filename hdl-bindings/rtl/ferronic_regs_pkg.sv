// Generated from hdl-bindings/src, where each name is explained. Do not edit; run
//   cargo run --bin rtl-package > hdl-bindings/rtl/ferronic_regs_pkg.sv
package ferronic_regs_pkg;
  localparam int unsigned MAX_HARTS = 32'h8;
  localparam int unsigned MAX_QPS = 32'h400;
  localparam int unsigned MAX_CQS = 32'h400;
  localparam int unsigned MAX_PDS = 32'h400;
  localparam int unsigned MAX_MRS = 32'h1000;
  localparam int unsigned MAX_SGES = 32'h4;
  localparam int unsigned MAX_INLINE = 32'h40;
  localparam int unsigned MAX_MESSAGE = 32'h80000000;
  localparam int unsigned MAX_QUEUE_LOG = 32'h10;
  localparam int unsigned MAX_READS = 32'h8;
  localparam int unsigned MAX_MAD_SENDS = 32'h100;
  localparam int unsigned IOVA_BITS = 32'h30;
  localparam int unsigned QUEUE_ALIGN = 32'h1000;
  localparam int unsigned ECHO_BUFFER_SIZE = 32'h8000;
  localparam int unsigned VECTORS = 32'h4;

  localparam int unsigned BAR_PCI_VENDOR = 32'h1234;
  localparam int unsigned BAR_PCI_DEVICE = 32'hFE40;
  localparam int unsigned BAR_SIZE = 32'h40000;
  localparam int unsigned BAR_MAGIC = 32'h46455252;
  localparam int unsigned BAR_HARDWARE_VERSION = 32'h1;
  localparam int unsigned BAR_TIME_NS = 32'h8;
  localparam int unsigned BAR_ID = 32'h0;
  localparam int unsigned BAR_HARDWARE = 32'h4;
  localparam int unsigned BAR_HARTS = 32'h8;
  localparam int unsigned BAR_RUN = 32'hC;
  localparam int unsigned BAR_RESET = 32'h10;
  localparam int unsigned BAR_READY = 32'h14;
  localparam int unsigned BAR_CRASHED = 32'h18;
  localparam int unsigned BAR_BOOT = 32'h1C;
  localparam int unsigned BAR_TIME = 32'h20;
  localparam int unsigned BAR_MAC = 32'h28;
  localparam int unsigned BAR_PUSH_HEAD = 32'h100;
  localparam int unsigned BAR_PUSH_HEAD_WORDS = 32'h9;
  localparam int unsigned BAR_PUSH_LINE = 32'h200;
  localparam int unsigned BAR_PUSH_ADDRESS = 32'h240;
  localparam int unsigned BAR_COUNTERS = 32'h1000;
  localparam int unsigned BAR_MSIX_TABLE = 32'h2000;
  localparam int unsigned BAR_MSIX_PENDING = 32'h3000;
  localparam int unsigned BAR_SEND_DOORBELLS = 32'h4000;
  localparam int unsigned BAR_RECEIVE_DOORBELLS = 32'h5000;
  localparam int unsigned BAR_ARM_DOORBELLS = 32'h6000;
  localparam int unsigned BAR_CQ_CONSUMED = 32'h7000;
  localparam int unsigned BAR_COMMAND = 32'h8000;
  localparam int unsigned BAR_STATUS = 32'h9000;
  localparam int unsigned BAR_LOG = 32'hC000;
  localparam int unsigned BAR_LOG_SIZE = 32'h4000;
  localparam int unsigned BAR_PUSH_DOORBELLS = 32'h14000;
  localparam int unsigned BAR_CODE = 32'h20000;
  localparam int unsigned BAR_CODE_SIZE = 32'h18000;

  localparam int unsigned CARD_CODE = 32'h0;
  localparam int unsigned CARD_DATA = 32'h10000000;
  localparam int unsigned CARD_DATA_SIZE = 32'h10000;
  localparam int unsigned CARD_QP_BLOCK_SIZE = 32'h800;
  localparam int unsigned CARD_SHARED = 32'h20000000;
  localparam int unsigned CARD_SHARED_SIZE = 32'h40000;
  localparam int unsigned CARD_LOCKS = 32'h20040000;
  localparam int unsigned CARD_LOCK_COUNT = 32'h20;
  localparam int unsigned CARD_REGISTERS = 32'hFFFFF800;
  localparam int unsigned CARD_TICK_LOG = 32'h7;
  localparam int unsigned CARD_MAX_FRAME = 32'h1100;
  localparam int unsigned CARD_FRAME_BURST = 32'h8;
  localparam int unsigned CARD_FRAME_WORDS = 32'hB;
  localparam int unsigned CARD_HEAD_WORDS = 32'h7;
  localparam int unsigned CARD_GATHERS = 32'h4;
  localparam int unsigned CARD_MAX_RUN_BYTES = 32'h40000;
  localparam int unsigned CARD_MAX_RUNS = 32'h40;
  localparam int unsigned CARD_MAX_FLOW_RUNS = 32'h1F;
  localparam int unsigned CARD_INLINE_WORDS = 32'h8;
  localparam int unsigned CARD_LINE_SIZE = 32'h40;
  localparam int unsigned CARD_MAX_FETCH_LINES = 32'h10;

  localparam int unsigned ETHERNET_TYPE_IPV4 = 32'h800;
  localparam int unsigned ETHERNET_TYPE_ARP = 32'h806;
  localparam int unsigned ETHERNET_TYPE_CONTROL = 32'h8808;
  localparam int unsigned ETHERNET_PRIORITY_PAUSE = 32'h101;
  localparam int unsigned ETHERNET_CONTROL_MAC_HIGH = 32'h180;
  localparam int unsigned ETHERNET_CONTROL_MAC_LOW = 32'hC2000001;

  localparam int unsigned IP_VERSION_AND_LENGTH = 32'h45;
  localparam int unsigned IP_DONT_FRAGMENT = 32'h4000;
  localparam int unsigned IP_PROTOCOL_ICMP = 32'h1;
  localparam int unsigned IP_PROTOCOL_UDP = 32'h11;

  localparam int unsigned ROCE_UDP_PORT = 32'h12B7;
  localparam int unsigned ROCE_DEFAULT_PKEY = 32'hFFFF;
  localparam int unsigned ROCE_ICRC_BYTES = 32'h4;
  localparam int unsigned ROCE_DATAGRAM_HEADER_BYTES = 32'h28;

  localparam int unsigned REG_HART = 32'h0;
  localparam int unsigned REG_HARTS_LOG = 32'h4;
  localparam int unsigned REG_MAC_LOW = 32'h8;
  localparam int unsigned REG_MAC_HIGH = 32'hC;
  localparam int unsigned REG_IP = 32'h10;
  localparam int unsigned REG_STATE = 32'h14;
  localparam int unsigned REG_TICKS = 32'h18;
  localparam int unsigned REG_TICKS_HIGH = 32'h1C;
  localparam int unsigned REG_ALARM = 32'h20;
  localparam int unsigned REG_PENDING = 32'h24;
  localparam int unsigned REG_WAKE = 32'h28;
  localparam int unsigned REG_EVENT = 32'h2C;
  localparam int unsigned REG_EVENT_BLOCK = 32'h30;
  localparam int unsigned REG_PROBE = 32'h34;
  localparam int unsigned REG_SIGNAL = 32'h38;
  localparam int unsigned REG_COUNTS = 32'h3C;
  localparam int unsigned REG_RAISE = 32'h40;
  localparam int unsigned REG_PUSH_POSTED = 32'h44;
  localparam int unsigned REG_PUSH_HEAD = 32'h48;
  localparam int unsigned REG_PUSH_INTACT = 32'h6C;
  localparam int unsigned REG_FRAME_KIND = 32'h70;
  localparam int unsigned REG_FRAME_OPCODE = 32'h74;
  localparam int unsigned REG_FRAME_FLAGS = 32'h78;
  localparam int unsigned REG_FRAME_QPN = 32'h7C;
  localparam int unsigned REG_FRAME_PSN = 32'h80;
  localparam int unsigned REG_FRAME_SOURCE = 32'h84;
  localparam int unsigned REG_FRAME_LENGTH = 32'h88;
  localparam int unsigned REG_FRAME_COALESCED = 32'h8C;
  localparam int unsigned REG_FRAME_FOLLOWS = 32'h90;
  localparam int unsigned REG_FRAME_WORDS = 32'h94;
  localparam int unsigned REG_COALESCE = 32'hC0;
  localparam int unsigned REG_STOP_COALESCING = 32'hC4;
  localparam int unsigned REG_ADDRESS_LOW = 32'hC8;
  localparam int unsigned REG_ADDRESS_HIGH = 32'hCC;
  localparam int unsigned REG_PLACE = 32'hD0;
  localparam int unsigned REG_DATA = 32'hD4;
  localparam int unsigned REG_WRITE = 32'hF4;
  localparam int unsigned REG_FENCE = 32'hF8;
  localparam int unsigned REG_INTERRUPT = 32'hFC;
  localparam int unsigned REG_FETCH_TARGET = 32'h100;
  localparam int unsigned REG_FETCH = 32'h104;
  localparam int unsigned REG_ROUTE = 32'h108;
  localparam int unsigned REG_QPN = 32'h118;
  localparam int unsigned REG_PSN = 32'h11C;
  localparam int unsigned REG_SHAPE = 32'h120;
  localparam int unsigned REG_HEAD = 32'h124;
  localparam int unsigned REG_TAIL = 32'h140;
  localparam int unsigned REG_BYTES = 32'h144;
  localparam int unsigned REG_GATHER_LOW = 32'h148;
  localparam int unsigned REG_GATHER_HIGH = 32'h158;
  localparam int unsigned REG_GATHER_BYTES = 32'h168;
  localparam int unsigned REG_TRANSMIT = 32'h178;

  localparam int unsigned ROM_SIZE = 32'h4000;
  localparam int unsigned ROM_REGISTERS = 32'h8000;
  localparam int unsigned ROM_DEFAULT_FLASH_BASE = 32'h7F00000;
  localparam int unsigned ROM_TRIAL_TICKS = 32'h7A2;

  localparam int unsigned ROM_REG_CAUSE = 32'h0;
  localparam int unsigned ROM_REG_STAGE = 32'h4;
  localparam int unsigned ROM_REG_FLASH_BASE = 32'h8;
  localparam int unsigned ROM_REG_MAC_LOW = 32'hC;
  localparam int unsigned ROM_REG_MAC_HIGH = 32'h10;
  localparam int unsigned ROM_REG_SELECT = 32'h14;
  localparam int unsigned ROM_REG_DATA = 32'h18;
  localparam int unsigned ROM_REG_TRANSFER = 32'h1C;
  localparam int unsigned ROM_REG_CRC = 32'h20;

  localparam int unsigned COUNTERS = 32'hD;

  typedef enum logic [3:0] {
    CountRxFrames = 4'd0,
    CountRxOverflow = 4'd1,
    CountRxFiltered = 4'd2,
    CountRxMalformed = 4'd3,
    CountRxBadChecksum = 4'd4,
    CountRxBadIcrc = 4'd5,
    CountRxCoalesced = 4'd6,
    CountTxFrames = 4'd7,
    CountDmaReadFaults = 4'd8,
    CountDmaWriteFaults = 4'd9,
    CountRxPauses = 4'd10,
    CountTxPauses = 4'd11,
    CountPushedPayloads = 4'd12
  } counter_e;

  typedef enum logic [7:0] {
    OpcodeSendFirst = 8'd0,
    OpcodeSendMiddle = 8'd1,
    OpcodeSendLast = 8'd2,
    OpcodeSendLastImmediate = 8'd3,
    OpcodeSendOnly = 8'd4,
    OpcodeSendOnlyImmediate = 8'd5,
    OpcodeWriteFirst = 8'd6,
    OpcodeWriteMiddle = 8'd7,
    OpcodeWriteLast = 8'd8,
    OpcodeWriteLastImmediate = 8'd9,
    OpcodeWriteOnly = 8'd10,
    OpcodeWriteOnlyImmediate = 8'd11,
    OpcodeReadRequest = 8'd12,
    OpcodeReadResponseFirst = 8'd13,
    OpcodeReadResponseMiddle = 8'd14,
    OpcodeReadResponseLast = 8'd15,
    OpcodeReadResponseOnly = 8'd16,
    OpcodeAcknowledge = 8'd17,
    OpcodeAtomicAcknowledge = 8'd18,
    OpcodeCompareSwap = 8'd19,
    OpcodeFetchAdd = 8'd20,
    OpcodeSendLastInvalidate = 8'd22,
    OpcodeSendOnlyInvalidate = 8'd23,
    OpcodeUdSendOnly = 8'd100,
    OpcodeUdSendOnlyImmediate = 8'd101
  } opcode_e;

  typedef enum logic [1:0] {
    FrameRoce = 2'd0,
    FrameArp = 2'd1,
    FrameIcmp = 2'd2
  } frame_kind_e;

  typedef enum logic [4:0] {
    EventOtherFrame = 5'd24,
    EventSignal = 5'd25,
    EventPush = 5'd26,
    EventAlarm = 5'd27,
    EventNothing = 5'd28
  } event_e;

  typedef enum logic [1:0] {
    ProbeDone = 2'd0,
    ProbeBusy = 2'd1,
    ProbeFailed = 2'd2
  } probe_e;

  typedef enum logic [1:0] {
    FetchForSend = 2'd0,
    FetchForReceive = 2'd1,
    FetchForProbe = 2'd2
  } fetch_for_e;

  typedef enum logic [1:0] {
    ActionRun = 2'd0,
    ActionUrgent = 2'd1,
    ActionAbort = 2'd2
  } action_e;

  typedef enum logic [2:0] {
    StageHalted = 3'd0,
    StageBooting = 3'd1,
    StageService = 3'd2,
    StageTrial = 3'd3,
    StageFlashed = 3'd4,
    StageLoaded = 3'd5
  } stage_e;

  typedef enum logic [2:0] {
    CauseBoot = 3'd1,
    CauseServe = 3'd2,
    CausePassed = 3'd3,
    CauseHung = 3'd4,
    CauseCrashed = 3'd5
  } cause_e;

  typedef struct packed {
    logic crashed;
    logic ready;
  } hart_state_t;

  typedef struct packed {
    logic alarm;
    logic signal;
    logic frame;
  } pending_t;

  typedef struct packed {
    logic resume;
    logic mail;
    logic counted;
    logic write_fault;
    logic response_fault;
    logic request_fault;
    logic receive_fetch_fault;
    logic send_fetch_fault;
    logic receive_fetched;
    logic send_fetched;
    logic command;
    logic arm;
    logic receive;
    logic send;
  } signal_flags_t;

  typedef struct packed {
    logic solicited;
    logic ack_request;
  } frame_flags_t;

  typedef struct packed {
    logic [13:0] flags;
    logic [9:0] number;
  } signal_t;

  typedef struct packed {
    logic [7:0] fences;
    logic [7:0] responses;
    logic [7:0] requests;
  } counts_t;

  typedef struct packed {
    logic follow;
    logic finish;
    logic [12:0] offset;
    logic [12:0] bytes;
  } place_t;

  typedef struct packed {
    logic [12:0] bytes;
    logic [7:0] opcode;
    logic [7:0] packets;
  } coalesce_t;

  typedef struct packed {
    logic polled;
    logic [5:0] bytes;
    logic [9:0] number;
  } write_t;

  typedef struct packed {
    logic polled;
    logic [9:0] number;
  } fence_t;

  typedef struct packed {
    logic [1:0] purpose;
    logic [4:0] lines;
    logic [9:0] number;
  } fetch_t;

  typedef struct packed {
    logic solicited;
    logic ack_request;
    logic tail;
    logic [2:0] head_words;
    logic [7:0] last;
    logic [7:0] middle;
    logic [7:0] first;
  } shape_t;

  typedef struct packed {
    logic [1:0] kind;
    logic [1:0] action;
    logic [3:0] mtu_log;
    logic [5:0] ticket;
    logic response;
    logic [9:0] number;
  } transmit_t;

  typedef struct packed {
    logic load;
    logic receive;
    logic quad;
    logic [18:0] bytes;
  } transfer_t;
endpackage
