# An MPI program on two nodes
# It needs mpi4py with Open MPI or MPICH, and no sshd.
name: mpi
framework: mpi          # starts the command on every node through mpirun
nodes: 2
procsPerNode: 2         # by default one for each GPU, or one
command: [pi.py]
