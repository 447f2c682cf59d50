# A git repository in place of this folder
name: git
git:
  # "." is the repository in this folder, as last committed. A remote target needs a URL that it can reach.
  url: .
  # ref: main             # a branch, tag or commit
  # secret: GIT_TOKEN     # a variable of yours that holds a token, USER:TOKEN or an SSH private key
command: [git, --no-pager, log, -1, "--format=running commit %h: %s"]
