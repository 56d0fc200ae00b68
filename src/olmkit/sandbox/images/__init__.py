"""The images of real pods.

`service` answers the kubelet from the `store`. That finds an image in a registry (`sources`) or in
a local build (`stand_ins` and `builds`), and has `rootfs` unpack it into the cache's `entries`. The
container runtime, which is another process, finds the result with `unpacked`.
"""
