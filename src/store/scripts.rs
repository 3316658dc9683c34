//! The Lua scripts: one for each atomic change, and for each read that must be consistent.

use std::sync::LazyLock;

use redis::Script;

macro_rules! scripts {
    ($($name:ident = $($file:literal)+;)+) => {$(
        pub static $name: LazyLock<Script> = LazyLock::new(|| {
            Script::new(concat!(
                include_str!("lua/common.lua"),
                $(include_str!(concat!("lua/", $file, ".lua"))),+
            ))
        });
    )+};
}

scripts! {
    ACCEPT = "accept";
    GET = "get";
    CHANGES = "changes";

    CLAIM = "parking" "claim";
    RENEW = "renew";
    ADVANCE = "advance";
    FINISH = "shapes" "slots" "failing_clusters" "endings" "finish";

    HEARTBEAT = "heartbeat";
    LEAVE = "leave";
    PROCESSES = "processes";
    BUDGET = "budget";
    SWAP_FAKE_SERVER = "swap_fake_server";

    OFFER = "shapes" "slots" "offer";
    OFFERINGS = "shapes" "slots" "offerings";
    TUNE = "shapes" "slots" "tune";
    ALIGN = "shapes" "slots" "align";
    RESTORE = "shapes" "slots" "restore";
    SURVEY = "survey";

    DUMP = "dump";
    LOAD = "shapes" "load";

    SIGHT = "sight";
    OCCUPIED = "occupied";
    WITNESS = "witness";
    CONDEMN = "shapes" "slots" "failing_clusters" "endings" "condemn";
    KEEP = "keep";
    RESHAPE = "shapes" "reshape";

    START_PROBE = "failing_clusters" "start_probe";
    FORGET_CLUSTER = "failing_clusters" "forget_cluster";

    OPERATIONS = "operations";
    DESCRIBE = "describe";
    SAMPLE = "sample";

    RETRY = "failing_clusters" "orders/common" "orders/retry";
    CANCEL = "shapes" "slots" "failing_clusters" "endings" "orders/common" "orders/cancel";
    RETIRE = "shapes" "slots" "failing_clusters" "endings" "orders/common" "orders/retire";
    HOLD = "orders/common" "orders/hold";
    RELEASE = "orders/common" "orders/release";
    RESET_FENCE = "orders/common" "orders/reset_fence";
    PAUSE = "orders/common" "orders/pause";
    RESUME = "parking" "orders/common" "orders/resume";
    ADOPT = "orders/common" "orders/adopt";
}
