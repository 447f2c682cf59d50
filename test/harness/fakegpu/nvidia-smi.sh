# shellcheck shell=sh
# Plays nvidia-smi. The exit codes are those under RETURN VALUE in nvidia-smi(1). The names of the fields, and the
# messages, are those of release 535. These files beside it describe the machine:
#
#   cards       The name of each GPU, one on each line. GPU N has the UUID GPU-NNNN.
#   FIELD.N     Another value for a field of GPU N, such as [N/A]. FIELD.N.once is for the next query of it alone.
#   instances.N The profiles of its MIG instances. -L lists them as in the MIG User Guide, with the UUIDs MIG-N-0 and so on.
#   apps        A line "N PID MIB NAME" for each process with a compute context, which includes those of type C+G.
#   lost.N      GPU N has fallen off the bus. Newer drivers say so and go on to the next.
#   stops       A query instead prints only that complaint, as older drivers do. Their -L goes on.
#   allstop     With stops, -L prints only the complaint too, which is "GPU is lost". With anyid, so does every --id.
#   lostcode    The exit code after a complaint, which NVIDIA does not state. The default is 255.
#   fails       "CODE MESSAGE" for every call. appsfail and appsfail.N are the same for queries of processes.
#   inforom     A warning follows each answer, and the exit code is 14.
#   hangs       No call returns while this exists. appshang is the same for queries of processes. Such a call adds lines to hung.
cd "${0%/*}" || exit 255
fields='' only='' mode='' code=0
for arg; do
  case $arg in
  -L) mode=tree ;;
  --query-gpu=*) mode=gpus fields=${arg#*=} ;;
  --query-compute-apps=*) mode=apps fields=${arg#*=} ;;
  --id=*) only=,${arg#*=}, ;;
  esac
done
fail_as() { if [ -e "$1" ]; then read -r code message <"$1"; echo "$message"; exit "$code"; fi; }
hang_while() { while [ -e "$1" ]; do echo >>hung; sleep 0.1; done; }
hang_while hangs
fail_as fails
if [ "$mode" = apps ]; then hang_while appshang; fail_as appsfail; fi

row() {
  line=''
  IFS=,
  for field in $fields; do
    case $field in
    index) value=$n ;;
    uuid | gpu_uuid) value=$uuid ;;
    name) value=$name ;;
    pci.bus_id) value=00000000:0$n:00.0 ;;
    driver_version) value=535.261.03 ;;
    pstate) value=P0 ;;
    display_active) value=Disabled ;;
    compute_mode) value=Default ;;
    mig.mode.current) value='[N/A]'; [ ! -e "instances.$n" ] || value=Enabled ;;
    utilization.gpu | memory.used | ecc.errors.uncorrected.volatile.total) value=0 ;;
    memory.total) value=81920 ;;
    retired_pages.pending | remapped_rows.pending | remapped_rows.failure) value='[N/A]' ;;
    pid) value=$pid ;;
    used_memory) value=$memory ;;
    process_name) value=$program ;;
    *) echo "Field \"$field\" is not a valid field to query."; exit 2 ;;
    esac
    [ ! -e "$field.$n" ] || read -r value <"$field.$n"
    if [ -e "$field.$n.once" ]; then read -r value <"$field.$n.once"; rm "$field.$n.once"; fi
    line="${line:+$line, }$value"
  done
  unset IFS
  answer="$answer$line
"
}
say() { answer="$answer$1
"; }

answer='' n=-1
while read -r name; do
  n=$((n + 1))
  uuid=GPU-$n$n$n$n
  if [ -e "lost.$n" ] && [ -e anyid ]; then only=''; fi
  case $only in '' | *,"$n",* | *,"$uuid",*) ;; *) continue ;; esac
  if [ -e "lost.$n" ]; then
    code=255
    [ ! -e lostcode ] || read -r code <lostcode
    if [ ! -e stops ]; then
      say "Unable to determine the device handle for GPU$n: 0000:0$n:00.0: Unknown Error"
    elif [ -e allstop ]; then
      echo "Unable to determine the device handle for GPU 0000:0$n:00.0: GPU is lost.  Reboot the system to recover this GPU"
      exit 15
    elif [ "$mode" = tree ]; then
      say "Unable to determine the device handle for gpu 0000:0$n:00.0: Unknown Error"
    else
      echo "Unable to determine the device handle for GPU0000:0$n:00.0: Unknown Error"
      exit "$code"
    fi
    continue
  fi
  case $mode in
  gpus) row ;;
  apps)
    fail_as "appsfail.$n"
    [ ! -e apps ] || while read -r on pid memory program; do [ "$on" != "$n" ] || row; done <apps
    ;;
  tree)
    say "GPU $n: $name (UUID: $uuid)"
    i=0
    [ ! -e "instances.$n" ] || while read -r profile; do
      say "  MIG $profile     Device  $i: (UUID: MIG-$n-$i)"
      i=$((i + 1))
    done <"instances.$n"
    ;;
  esac
done <cards
if [ "$mode" = gpus ] && [ -n "$only" ] && [ -z "$answer" ]; then echo 'No devices were found'; exit 6; fi
printf %s "$answer"
if [ -e inforom ]; then echo 'WARNING: infoROM is corrupted at gpu 0000:00:00.0'; code=14; fi
exit "$code"
