"""What the Eureka tests share.

`server` runs Paddock or the real Eureka, `api` talks to either, and `documents` reads and writes
their bodies. `members` builds the programs in clients/eureka.

For the differential test, `instances` and `workload` invent requests, `lockstep` sends each to both
servers, and `differences` lists every way in which the replies may differ.
"""
