host: 127.0.0.1  # any address but loopback needs a key
port: 8100       # 0 takes a free one
api_key_env: UNSETTLED_API_KEY  # if this variable is set, clients must send its value
ending: null     # probe or readout; null is the rule's own
sampling: ${collect.sampling}   # for requests that do not say

shadow: false    # stop nothing, and record what the rule would have done
audit: 0         # the share of requests that are treated that way
banks: []        # recorded beside the rule's own, so that other families can be swept
keep_text: false # also record prompts and reasoning
experiment: live # where all that serving records goes

max_requests: 128         # at once; further ones get 429
max_body_bytes: 4194304
drain_s: 30               # that open requests get to finish at shutdown
