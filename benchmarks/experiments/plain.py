"""`w1` on Batchline as it comes, as the rival of the same workload under harder conditions."""

from dataclasses import replace

from benchmarks.servers import Batchline
from benchmarks.workloads import WORKLOADS

PLAIN = "plain small REST"
AGAINST_PLAIN = replace(
    WORKLOADS["w1"], rivals={PLAIN: [Batchline()]}, rival_connections=WORKLOADS["w1"].connections
)
