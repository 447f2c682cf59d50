# A shell script
name: shell
# A .sh file runs with the program on its #! line, or else with bash or sh.
command: [run.sh, 10]
# env: {DATA: /datasets/imagenet}
