//! The names of libibverbs' flags and values, for messages. Each list is in the order of the bits, or the values.

pub const ACCESS_NAMES: (&str, &str) = (
    "IBV_ACCESS_",
    "LOCAL_WRITE REMOTE_WRITE REMOTE_READ REMOTE_ATOMIC MW_BIND ZERO_BASED ON_DEMAND HUGETLB",
);
pub const QP_ATTRIBUTE_NAMES: (&str, &str) = (
    "IBV_QP_",
    "STATE CUR_STATE EN_SQD_ASYNC_NOTIFY ACCESS_FLAGS PKEY_INDEX PORT QKEY AV PATH_MTU TIMEOUT \
     RETRY_CNT RNR_RETRY RQ_PSN MAX_QP_RD_ATOMIC ALT_PATH MIN_RNR_TIMER SQ_PSN MAX_DEST_RD_ATOMIC \
     PATH_MIG_STATE CAP DEST_QPN",
);

/// The flags of a mask, as a C program would write them.
pub fn flag_names((prefix, names): (&str, &str), mask: u32) -> String {
    let name = |bit: usize| match names.split(' ').nth(bit) {
        Some(name) => format!("{prefix}{name}"),
        None => format!("1 << {bit}"),
    };
    (0..32).filter(|bit| mask >> bit & 1 != 0).map(name).collect::<Vec<_>>().join(" | ")
}

pub const QP_STATE_NAMES: (&str, &str) = ("IBV_QPS_", "RESET INIT RTR RTS SQD SQE ERR");
/// A dash stands for a value without a name.
pub const QP_TYPE_NAMES: (&str, &str) =
    ("IBV_QPT_", "- - RC UC UD - - - RAW_PACKET XRC_SEND XRC_RECV");
pub const OPCODE_NAMES: (&str, &str) = ("IBV_WR_", "- - - - - - - - - - TSO DRIVER1");

/// A value of an enumeration, as a C program would write it.
pub fn value_name((prefix, names): (&str, &str), value: u32) -> String {
    match names.split(' ').nth(value as usize) {
        None | Some("-") => value.to_string(),
        Some(name) => format!("{prefix}{name}"),
    }
}
