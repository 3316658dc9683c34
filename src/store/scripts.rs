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
    ACCEPT = "memory" "marks" "accept";
    GET = "get";
    CHANGES = "changes";

    CLAIM = "even_when_full" "parking" "claim";
    RENEW = "even_when_full" "renew";
    ADVANCE = "even_when_full" "advance";
    FINISH = "even_when_full" "shapes" "slots" "failing_clusters" "owners" "endings" "finish";

    HEARTBEAT = "even_when_full" "memory" "heartbeat";
    LEAVE = "leave";
    PROCESSES = "processes";
    LOOP_HEALTH = "even_when_full" "loop_health";
    BUDGET = "even_when_full" "budget";
    PROJECT = "even_when_full" "project";
    SWAP_FAKE_SERVER = "even_when_full" "swap_fake_server";

    OFFER = "shapes" "slots" "offer";
    OFFERINGS = "shapes" "slots" "offerings";
    TUNE = "even_when_full" "shapes" "slots" "tune";
    ALIGN = "shapes" "slots" "align";
    RESTORE = "shapes" "slots" "found" "restore";
    SURVEY = "survey";
    CATCH_UP = "shapes" "slots" "failing_clusters" "owners" "endings" "found" "own_audit" "catch_up";
    CAUGHT_UP = "caught_up";

    DUMP = "marks" "dump";
    LOAD = "shapes" "slots" "load";

    SIGHT = "even_when_full" "sight";
    ROWS = "rows";
    WITNESS = "witness";
    RECORD_DELETION = "even_when_full" "own_audit" "record_deletion";
    CHECK_OWNERS = "owners" "check_owners";
    CONDEMN = "even_when_full" "shapes" "slots" "failing_clusters" "owners" "endings" "condemn";
    KEEP = "even_when_full" "keep";
    RESHAPE = "even_when_full" "shapes" "reshape";

    START_PROBE = "even_when_full" "failing_clusters" "start_probe";
    FORGET_CLUSTER = "failing_clusters" "forget_cluster";

    OPERATIONS = "operations";
    DESCRIBE = "marks" "describe";
    SAMPLE = "even_when_full" "sample";

    RETRY = "even_when_full" "failing_clusters" "owners" "orders/common" "orders/retry";
    CANCEL = "even_when_full" "shapes" "slots" "failing_clusters" "owners" "endings" "orders/common" "orders/cancel";
    RETIRE = "even_when_full" "shapes" "slots" "failing_clusters" "owners" "endings" "orders/common" "orders/retire";
    HOLD = "even_when_full" "owners" "orders/common" "orders/hold";
    RELEASE = "even_when_full" "owners" "orders/common" "orders/release";
    RESET_FENCE = "even_when_full" "owners" "orders/common" "orders/reset_fence";
    PAUSE = "even_when_full" "owners" "orders/common" "orders/pause";
    RESUME = "even_when_full" "parking" "owners" "orders/common" "orders/resume";
    ADOPT = "even_when_full" "owners" "orders/common" "orders/adopt";
}
