# With no address, a private Ray starts on loopback. `ray job submit` sets RAY_ADDRESS.
address: ${oc.env:RAY_ADDRESS,null}
num_cpus: null  # of the local Ray; null takes all
runtime_env: {}
