/** What frees the kept message whose headroom starts at `desc`. */
#define uct_recv_desc(desc) (((uct_recv_desc_t **)(desc))[-1])
