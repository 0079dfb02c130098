version 1.0

workflow numbers {
  input { Int jobs }
  scatter (n in range(jobs)) { call say { input: n = n } }
  output { Array[Int] said = say.said }
}

task say {
  input { Int n }
  command { echo ~{n} }
  output { Int said = read_int(stdout()) }
}
