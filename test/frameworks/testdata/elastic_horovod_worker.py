"""Meets its peers again and again at horovodrun's rendezvous, as hvd.init does after each change of size."""

import os
import time
import urllib.request

if __name__ == "__main__":
    url = "http://{HOROVOD_GLOO_RENDEZVOUS_ADDR}:{HOROVOD_GLOO_RENDEZVOUS_PORT}/rank_and_size/{HOROVOD_HOSTNAME}:{HOROVOD_LOCAL_RANK}"
    direct, known = urllib.request.build_opener(urllib.request.ProxyHandler({})), ""
    while (size := direct.open(url.format(**os.environ)).read().decode().split(",")[1]) != "-1":
        if size != known:
            print(f"processes={size}")
        known = size
        time.sleep(0.5)
